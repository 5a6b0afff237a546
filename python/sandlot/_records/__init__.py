"""What the node replies. Fields have the API's names; a later release may add more."""
