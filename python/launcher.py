#!/usr/bin/env python
"""The command `sandlot` of a wheel. It becomes the bundled program, without the time that importing the SDK takes."""

import importlib.util
import os
import signal
import sys

package = importlib.util.find_spec("sandlot")
if not package or not package.origin:
    sys.exit(f"sandlot: its package is not installed for {sys.executable}")
# Python ignores these, and the program would inherit that.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
os.execv(os.path.join(os.path.dirname(package.origin), "bin", "sandlot"), sys.argv)
