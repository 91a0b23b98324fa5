"""What runs on the device. It needs the ML stack alone, no network, and Python 3.10 or later."""
