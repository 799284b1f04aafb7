/* Which descriptors are files on storage, and under what path. */
#pragma once

#include "common.h"

/* The file's object number, or 0 for a socket, pipe, device or kernel file. */
uint32_t file_number(int fd);
void file_forget(int fd);
bool file_is_known(int fd);
