package gpusketch

import (
	"errors"
	"sync"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/kernel"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/view"
)

const (
	// launchesAtOnce keeps the GPU busy while the host prepares and reads. With more, tasks would wait less
	// often, and so share fewer launches.
	launchesAtOnce = 3
	// TasksAtOnce is the most tasks that share launches.
	TasksAtOnce = 16
	// launchBytes is the most working memory of tasks that share launches. One task alone may need more.
	launchBytes = 256 << 20
	// mostParts bounds the blocks that a task gets in the kernels that loop over a list.
	mostParts = 2048
)

// step is one kernel of a pass, and the number of blocks that it needs for a task.
type step struct {
	name  string
	parts func(t *Task) int
}

var steps = []step{
	{"score_centroids", func(t *Task) int {
		const zeroedBytesEach = 64 << 10
		return max(int(t.Query.head.panels)*blocksFor(t.Resident.centroids), t.room().zeroed/zeroedBytesEach+1)
	}},
	{"count_scores", scoreRuns},
	{"choose_probes", scoreRuns},
	{"follow_lists", func(t *Task) int {
		const stretchDocuments = 1 << 13
		return min(t.Breadth.Probes, 1) * int(t.Query.head.tokens) * len(t.Resident.blocks) * sketch.BlockDocuments / stretchDocuments
	}},
	{"count_rough", slicesOfBlocks},
	{"gather", slicesOfBlocks},
	{"estimate", func(t *Task) int {
		const documentThreads = 8
		return min(blocksFor(documentThreads*t.mostEstimated()), mostParts)
	}},
	{"keep", func(t *Task) int { return min(blocksFor(t.mostEstimated()), mostParts) }},
	{"refine", func(t *Task) int {
		const documentThreads = 32
		return min(blocksFor(documentThreads*t.mostKept()), mostParts)
	}},
}

func scoreRuns(t *Task) int {
	const runRows = 1024
	return min(t.Breadth.Probes, 1) * int(t.Query.head.panels) * ((t.Resident.centroids + runRows - 1) / runRows)
}

func slicesOfBlocks(t *Task) int {
	const sliceDocuments = 1 << 12
	return len(t.Resident.blocks) * sketch.BlockDocuments / sliceDocuments
}

// Launcher runs the tasks of all callers, on any residents of one GPU. Tasks that are waiting when a stream
// comes free share its launches, so a batch, or a crowd of callers, pays for few of them.
type Launcher struct {
	idle chan *lane

	waitingMu sync.Mutex
	waiting   []*Task
}

// lane is a stream, with the pinned memory that its tasks come from and report to.
type lane struct {
	GPU
	stream        *device.Stream // nil until its first use
	kernels       []device.Kernel
	input, output device.Buffer
}

// NewLauncher returns a launcher, which uses nothing of the GPU before its first Run.
func NewLauncher(gpu GPU) *Launcher {
	l := &Launcher{idle: make(chan *lane, launchesAtOnce)}
	for range launchesAtOnce {
		l.idle <- &lane{GPU: gpu}
	}
	return l
}

// Run fills in the tasks' rankings. While it waits, it runs whatever tasks are next, its own or not.
func (l *Launcher) Run(tasks []*Task) (err error) {
	for _, t := range tasks {
		t.done = make(chan error, 1)
	}
	l.waitingMu.Lock()
	l.waiting = append(l.waiting, tasks...)
	l.waitingMu.Unlock()
	for _, t := range tasks {
		err = errors.Join(err, l.await(t))
	}
	return err
}

func (l *Launcher) await(t *Task) error {
	for len(t.done) == 0 {
		select {
		case err := <-t.done:
			return err
		case lane := <-l.idle:
			next := l.takeWaiting()
			err := lane.run(next)
			l.idle <- lane
			for _, finished := range next {
				finished.done <- err
			}
			if len(next) == 0 { // another caller is running the task
				return <-t.done
			}
		}
	}
	return <-t.done
}

// takeWaiting returns the oldest tasks, as many as can share launches.
func (l *Launcher) takeWaiting() []*Task {
	l.waitingMu.Lock()
	defer l.waitingMu.Unlock()
	count := 0
	for bytes := 0; count < min(len(l.waiting), TasksAtOnce); count++ {
		if bytes += l.waiting[count].room().working(); bytes > launchBytes && count > 0 {
			break
		}
	}
	next := l.waiting[:count:count]
	if l.waiting = l.waiting[count:]; len(l.waiting) == 0 {
		l.waiting = nil
	}
	return next
}

// Close frees the streams and their memory. No call may be running. Nil is the host's, and holds nothing.
func (l *Launcher) Close() (err error) {
	for l != nil && len(l.idle) > 0 {
		if lane := <-l.idle; lane.stream != nil {
			err = errors.Join(err, lane.stream.Close(), lane.input.Free(), lane.output.Free())
		}
	}
	return err
}

func (l *lane) start() (err error) {
	l.kernels = make([]device.Kernel, len(steps))
	for i, s := range steps {
		if l.kernels[i], err = l.Device.Load(searchPTX, s.name); err != nil {
			return err
		}
	}
	l.stream, err = l.Device.NewStream()
	return err
}

// reserve makes pinned memory large enough. It starts with room for usual tasks, since pinning takes long.
func (l *lane) reserve(pinned *device.Buffer, size int) (err error) {
	const least = 1 << 20
	if int64(size) <= pinned.Size() {
		return nil
	}
	err, *pinned = pinned.Free(), device.Buffer{}
	if err == nil {
		*pinned, err = l.Device.AllocPinned(int64(max(size+size/2, least)))
	}
	return err
}

func (l *lane) run(tasks []*Task) (err error) {
	if len(tasks) == 0 {
		return nil
	}
	if l.stream == nil {
		if err := l.start(); err != nil {
			return err
		}
	}
	inputBytes, workingBytes, resultBytes := aligned(len(tasks)*view.Size[taskRow]()), 0, 0
	for i, t := range tasks {
		room := t.room()
		inputBytes, workingBytes, resultBytes = inputBytes+len(t.Query.image), workingBytes+room.working(), resultBytes+room.result
		if i == 0 || t.Allowed != tasks[i-1].Allowed {
			inputBytes += aligned(len(bitsOf(t.Allowed)))
		}
	}
	if err := errors.Join(l.reserve(&l.input, inputBytes), l.reserve(&l.output, resultBytes)); err != nil {
		return err
	}
	memory, err := l.Alloc(int64(inputBytes + workingBytes))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, memory.Free()) }()
	l.describe(tasks, kernel.Address(memory), inputBytes)
	// Even after a failure, whatever is queued must end before its memory is let go.
	if err := errors.Join(l.launch(tasks, memory, inputBytes), l.stream.Wait()); err != nil {
		return err
	}
	results := l.output.Bytes()
	for _, t := range tasks {
		t.takeResult(results)
		results = results[t.room().result:]
	}
	return nil
}

func bitsOf(set *bitset.BitSet) []byte {
	if set == nil {
		return nil
	}
	return view.Bytes(set.Words())
}

// describe fills the input with the tasks' rows, queries and allowed ordinals. It will be copied to the given
// address, and is followed there by the tasks' working memory.
func (l *lane) describe(tasks []*Task, address uint64, inputBytes int) {
	input, used := l.input.Bytes(), aligned(len(tasks)*view.Size[taskRow]())
	place := func(data []byte) (at uint64) {
		if len(data) > 0 {
			at, used = address+uint64(used), used+aligned(copy(input[used:], data))
		}
		return at
	}
	rows, working, result := view.As[taskRow](input), address+uint64(inputBytes), kernel.Address(l.output)
	for i, t := range tasks {
		rows[i] = t.row(working, result)
		rows[i].query = place(t.Query.image)
		if i == 0 || t.Allowed != tasks[i-1].Allowed {
			rows[i].allowed = place(bitsOf(t.Allowed))
		} else {
			rows[i].allowed = rows[i-1].allowed
		}
		room := t.room()
		working, result = working+uint64(room.working()), result+uint64(room.result)
	}
}

func (l *lane) launch(tasks []*Task, memory device.Buffer, inputBytes int) error {
	input, err := l.input.Slice(0, int64(inputBytes))
	if err == nil {
		err = l.stream.Copy(memory, input)
	}
	for i := 0; i < len(steps) && err == nil; i++ {
		parts := 0
		for _, t := range tasks {
			parts = max(parts, steps[i].parts(t))
		}
		if parts > 0 {
			err = l.stream.Launch(l.kernels[i], parts*len(tasks), threads, kernel.Address(memory), uint64(parts))
		}
	}
	return err
}
