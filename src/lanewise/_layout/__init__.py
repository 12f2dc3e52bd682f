"""SNode trees as plain data: `tree` holds what the user declared, and `storage` decides where each byte goes."""
