/* The notes that say what ran, and where. */
#pragma once

void metadata_describe_process(void);
void metadata_describe_rank(int rank, int size, const char *abi_name, const char *mpi_version);
