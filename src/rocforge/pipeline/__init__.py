"""The whole way from a request to tested packages in a channel."""
