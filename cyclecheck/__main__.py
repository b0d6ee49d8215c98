import sys

from cyclecheck._cli.main import main

sys.exit(main())
