"""What serving and training on Modal share: the account, the image and the prices."""
