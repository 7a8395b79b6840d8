"""hand_over.py SOCKET: stands in for a server, and gives its stdin and stdout to the test that listens at SOCKET.

It ends when the test hangs up, and not when its stdin closes, as a stubborn server would not.
"""

import os
import socket
import sys

test = socket.socket(socket.AF_UNIX)
test.connect(sys.argv[1])
socket.send_fds(test, [str(os.getpid()).encode()], [0, 1])
os.close(0)
os.close(1)
test.recv(1)
