"""`python -m sharedosfs.search.worker STORE PID`: mounts start the document worker by this name."""

import sys

from sharedosfs.search.indexer.worker import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
