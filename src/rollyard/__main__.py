from rollyard.cli import start

start()
