// Package cpus shares the processors between searches and background work.
package cpus

import "runtime"

// Available is the number of CPUs that the process may use. GOMAXPROCS follows the cgroup's quota unless the
// program sets it, as gdsserve does, and NumCPU is the affinity mask.
func Available() int { return min(runtime.GOMAXPROCS(0), runtime.NumCPU()) }

// Half is the number of CPUs for background work, which leaves the others to searches.
func Half() int { return max(Available()/2, 1) }
