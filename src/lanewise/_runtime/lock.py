"""The runtime's one lock."""

import threading

#: Held around every compilation, launch and transfer.
LOCK = threading.RLock()
