"""The backend "opal" of `torch.compile`. Only `backend` imports Dynamo, which is slow to load."""
