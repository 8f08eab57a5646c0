meshckpt_add_subfolders()
