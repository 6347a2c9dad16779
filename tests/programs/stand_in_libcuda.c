// A stand-in for a container's own libcuda: one load function, which does nothing.
int cuModuleLoadData(void *module, const void *image)
{
	return 3; // CUDA_ERROR_NOT_INITIALIZED
}
