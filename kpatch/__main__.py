import sys

from kpatch.cli.main import main

sys.exit(main())
