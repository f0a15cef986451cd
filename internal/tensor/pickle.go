package tensor

import (
	"fmt"
	"path/filepath"
	"strings"
)

// pickleProtocol is the opcode with which a pickle begins.
const pickleProtocol = 0x80

const pickleRefusal = "which is never loaded because it can run code; if you trust it, convert it in Python: "

func (a *Array) errPickle() error {
	if ext := filepath.Ext(a.path); ext == ".pkl" || ext == ".pickle" {
		return fmt.Errorf("this is a pickle, "+pickleRefusal+`import numpy, pickle; numpy.save(%q, pickle.load(open(%q, "rb")))`,
			a.stem()+".npy", a.path)
	}
	return fmt.Errorf("this is a PyTorch pickle, "+pickleRefusal+`import numpy, torch; numpy.save(%q, torch.load(%q, "cpu").detach().float().numpy())`,
		a.stem()+".npy", a.path)
}

// errObjects gives a line that packs ragged matrices, and stacks anything else.
func (a *Array) errObjects() error {
	load := fmt.Sprintf("np.load(%q, allow_pickle=True)", a.path)
	if a.member != "" {
		load += fmt.Sprintf("[%q]", strings.TrimSuffix(a.member, ".npy"))
	}
	return fmt.Errorf("an object array is a pickle, "+pickleRefusal+
		"import numpy as np; a = %s; np.savez(%q, **(dict(bow=np.concatenate(a), lengths=[len(m) for m in a]) if np.ndim(a[0]) == 2 else dict(values=a.tolist())))",
		load, a.stem()+"-plain.npz")
}

func (a *Array) stem() string { return strings.TrimSuffix(a.path, filepath.Ext(a.path)) }
