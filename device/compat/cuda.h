// gorgonia.org/cu calls five functions whose signatures changed in CUDA 13. With this folder
// first on the include path it sees their CUDA 12 forms, which every driver still exports.
#include_next <cuda.h>

#if CUDA_VERSION >= 13000 && !defined(GDSEMBED_CUDA_COMPAT)
#define GDSEMBED_CUDA_COMPAT

#undef cuCtxCreate
#undef cuMemAdvise
#undef cuMemPrefetchAsync
#undef cuGraphAddDependencies
#undef cuGraphGetEdges
#define cuCtxCreate cuCtxCreate_v2

CUresult cuCtxCreate_v2(CUcontext *, unsigned int, CUdevice);
CUresult cuMemAdvise(CUdeviceptr, size_t, CUmem_advise, CUdevice);
CUresult cuMemPrefetchAsync(CUdeviceptr, size_t, CUdevice, CUstream);
CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode *, const CUgraphNode *, size_t);
CUresult cuGraphGetEdges(CUgraph, CUgraphNode *, CUgraphNode *, size_t *);

#endif
