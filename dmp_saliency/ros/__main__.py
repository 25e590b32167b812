import sys

from dmp_saliency.ros.main import main

sys.exit(main())
