"""Language models. Imports run one way: providers, local, protocols, transport, then the modules of this folder."""
