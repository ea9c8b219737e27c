"""The tools, one file a family. Every `Tool` subclass in this folder is found by `catalog`."""
