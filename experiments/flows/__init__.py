"""The modes of the configs whose experiment is a flow."""
