import torch

import cyclecheck

model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
optimizer = torch.optim.Adam(model.parameters())
total = 0


@cyclecheck.assert_no_new_tensors(warmup=1, output_dir=False)
def step():
    global total
    optimizer.zero_grad()
    loss = model(torch.randn(32, 64)).pow(2).mean()
    loss.backward()
    optimizer.step()
    total += loss  # should be loss.item()


try:
    step()
except cyclecheck.LeakError as error:
    print(error.report)
    error.report.save("training.png")
