"""One file per DVC stage, run as `python -m stages.NAME`.

Python's collector would walk torch's objects again and again while they are imported, and once more
at exit. That is over a second of every stage. It changes no result, so no stage lists this file.
"""

import atexit
import gc

import qkov.store.code  # noqa: F401  (it notes the state of the code, before a stage imports any)

gc.set_threshold(20_000, 10, 100)  # Python's own are 700, 10 and 10
atexit.register(gc.freeze)
