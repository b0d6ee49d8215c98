"use strict";
const list = document.getElementById("findings");
const findings = [...list.children];
const [sort, owner, expand, shown] = ["sort", "owner", "expand", "shown"].map((id) =>
  document.getElementById(id),
);

function arrange() {
  const key = sort.value;
  const order = (a, b) => a.dataset.foreign - b.dataset.foreign || b.dataset[key] - a.dataset[key];
  list.append(...[...findings].sort(order));
  for (const finding of findings) {
    finding.hidden = owner.value !== "" && finding.dataset.owner !== owner.value;
  }
  const visible = findings.filter((finding) => !finding.hidden).length;
  shown.textContent = `${visible} of ${findings.length} shown`;
}

if (findings.length) {
  let expanded = false;
  sort.addEventListener("change", arrange);
  owner.addEventListener("change", arrange);
  for (const link of document.querySelectorAll("#cuts a, #bars a")) {
    link.addEventListener("click", () => {
      owner.value = "";
      arrange();
      document.getElementById(link.hash.slice(1)).open = true;
    });
  }
  expand.addEventListener("click", () => {
    expanded = !expanded;
    for (const finding of findings) finding.open = expanded;
    expand.textContent = expanded ? "Collapse all" : "Expand all";
  });
}
