"""Times a peer's work in the peer's own Python: `PYTHON -m benchmarks.peers.serve MODULE`.

Each pickled request names a function of the module, which sets the work up and returns it. Only the work is timed.
"""

import os
import pickle
import sys
from importlib import import_module

from benchmarks.timing import timed

if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a peer prints must not mix with the replies.
    peer = import_module(f"benchmarks.peers.{sys.argv[1]}")
    reply = peer.NAME
    while True:
        pickle.dump(reply, replies)
        replies.flush()
        if not sys.stdin.buffer.peek():
            break
        function, arguments = pickle.load(sys.stdin.buffer)
        reply = timed(getattr(peer, function)(*arguments))
