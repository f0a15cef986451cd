// Package base defines the values that pass between the front ends, the engine and the store. A front
// end converts its input to a [Request] or a [Mutation] and hands that to a [Collection], which may be
// an engine or a whole cluster. The public packages give these types aliases.
package base
