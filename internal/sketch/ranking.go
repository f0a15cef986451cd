package sketch

// MostProbes is the most centroids whose lists one query token follows.
const MostProbes = 1024

// Breadth says how widely one pass over a sketch looks for a query's documents.
type Breadth struct {
	// Probes is the number of centroids whose lists each query token follows. With 0, the pass skips the
	// lists and estimates every allowed document.
	Probes int
	// Gathered is the number of documents, the best by their rough scores, that are estimated by their centroids.
	Gathered int
	// Kept is the number of documents, the best by those estimates, that the pass returns.
	Kept int
}

// Candidate is a document with its estimates. It is the Candidate struct of the GPU's kernels too.
type Candidate struct {
	Ordinal int64
	// Rough orders the documents that came from the lists. It is +Inf for any other document.
	Rough    float32
	Estimate float32 // by its centroids
	Refined  float32 // by its residuals, or NaN until that is known
	_        float32
}

// Ranking is what a pass found. A GPU cuts its lists between whole bins of a histogram, so it may gather or
// keep up to twice as many documents as were asked for, or fewer if very many are tied.
type Ranking struct {
	Candidates []Candidate // in no order
	// Estimated counts the documents that were estimated, and Gathered counts how many of them came from the lists.
	// The others lie in blocks too small to have lists.
	Estimated, Gathered int
	// MiddleRough is the rough score that half of the gathered documents reach.
	MiddleRough float32
}
