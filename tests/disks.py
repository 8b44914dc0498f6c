"""A disk that fills, by the system's own limit on the size of files."""

import resource
import sys
from contextlib import contextmanager


@contextmanager
def room_for(size):
    """Let no file of this process grow past `size` bytes. The write that reaches the limit is a short one."""
    limits, no_bytecode = resource.getrlimit(resource.RLIMIT_FSIZE), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # an import would leave half of a .pyc file
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        sys.dont_write_bytecode = no_bytecode
