package manifest

// Position is how far a store has applied an outside log, such as a message stream. It commits with
// the documents, so a consumer that restarts neither loses nor repeats an entry.
type Position struct {
	Log      string `json:"log"` // names the log
	Sequence uint64 `json:"sequence"`
	// Time is when the log stored the entry at Sequence, in Unix nanoseconds. It tells that entry from
	// another that got the same number after the log was restored from a backup. A cluster moves it forward by
	// whole milliseconds if the log's clock was set back.
	Time int64 `json:"time,omitzero"`
	// Replica says that the store follows the log as a cluster's replica. It then refuses every change
	// to its documents that does not call SetPosition.
	Replica bool `json:"replica,omitzero"`
}
