"""The default mechanism: it chooses the menus that the accountant prices."""
