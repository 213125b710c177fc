"""The side of sampling that runs in the user's process or in the Jupyter server."""
