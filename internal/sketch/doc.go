// Package sketch keeps a few bytes for each token, from which a search chooses the documents that
// are worth reading.
//
// A [Codebook] has a store's centroids. A segment's [File] has each document's nearest centroids,
// each centroid's documents, and a bit for each component of a CLS vector. Its [Residuals] add a bit
// for each component of a token. A [Query] makes three estimates of a score from those, each better
// and dearer than the one before. No estimate is ever returned to a user.
package sketch
