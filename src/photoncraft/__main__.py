"""`python -m photoncraft`."""

import sys

from photoncraft.cli import main

sys.exit(main())
