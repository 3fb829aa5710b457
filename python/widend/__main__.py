import sys

from widend._cli import main

sys.exit(main())
