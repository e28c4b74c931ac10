"""The pages. Each is a function of its address and the folder, so it survives a reload and a restart."""
