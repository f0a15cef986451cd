// Package sketch keeps a few bytes for each token, from which a search chooses the documents that
// are worth reading.
//
// A [Codebook] has a store's centroids. A segment's [File] has each document's nearest centroids,
// each centroid's documents, and a bit for each component of a CLS vector. A [Query] estimates
// scores from those. No estimate is ever returned to a user.
package sketch
