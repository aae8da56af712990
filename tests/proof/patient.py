"""Runs a mount whose closed saves wait until something needs them, however long that takes.

python patient.py python (-m MODULE | SCRIPT) ARGUMENT...
"""

import runpy
import sys

PREFIX = (sys.executable, __file__)

if __name__ == "__main__":
    from sharedosfs.fuse.state.save_queue import SaveQueue

    SaveQueue.is_due = lambda *_: False
    is_module = sys.argv[2] == "-m"
    sys.argv = sys.argv[2 + is_module :]
    (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
