"""The ground floor: files in, files out. Internal, so any name here may change between releases."""
