"""What memcli keeps on this computer beside its database: folders, files and models."""
