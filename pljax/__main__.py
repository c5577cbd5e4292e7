import sys

from pljax.cli import main

sys.exit(main())
