package main

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/anishathalye/porcupine"
)

func TestVerdicts(t *testing.T) {
	get := func(found uint64) call { return call{Kind: "get", Outcome: "done", Found: found} }
	put := func(value uint64, outcome string) call { return call{Kind: "put", Value: value, Outcome: outcome} }
	swap := func(expected, value uint64, outcome string, found uint64) call {
		return call{Kind: "swap", Expected: expected, Value: value, Outcome: outcome, Found: found}
	}
	for name, test := range map[string]struct {
		legal bool
		calls []call
	}{
		"an unknown write lands late":      {true, []call{put(1, "unknown"), get(0), get(1)}},
		"an unknown write never lands":     {true, []call{swap(0, 1, "unknown", 0), get(0)}},
		"a swap reports what it found":     {true, []call{put(1, "done"), swap(0, 2, "mismatch", 1), get(1)}},
		"an acknowledged write is lost":    {false, []call{put(1, "done"), get(0)}},
		"an unknown write lands twice":     {false, []call{put(1, "unknown"), get(1), put(2, "done"), get(1)}},
		"a failed write lands":             {false, []call{put(1, "failed"), get(1)}},
		"two swaps win":                    {false, []call{swap(0, 1, "done", 0), swap(0, 2, "done", 0)}},
		"a swap refuses what it expected":  {false, []call{swap(0, 1, "mismatch", 0)}},
		"a swap reports another value":     {false, []call{put(1, "done"), swap(0, 2, "mismatch", 3)}},
		"an unknown swap skips comparison": {false, []call{swap(3, 1, "unknown", 0), get(1)}},
	} {
		var lines bytes.Buffer
		for index, c := range test.calls {
			c.CallNs, c.ReturnNs = int64(2*index), int64(2*index+1)
			if err := json.NewEncoder(&lines).Encode(c); err != nil {
				t.Fatal(err)
			}
		}
		byKey, err := read(&lines)
		if err != nil {
			t.Fatal(err)
		}
		if legal := porcupine.CheckOperations(register, byKey[0]); legal != test.legal {
			t.Errorf("%s: legal is %v", name, legal)
		}
	}
}
