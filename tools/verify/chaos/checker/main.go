// Command checker asks Porcupine whether a history of viesti-chaos is linearizable.
//
// It exits with 0 if so, with 1 if not, and with 2 if it has no verdict.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

const limitPerKey = 2 * time.Minute

// call is a line of the history. A value of 0 means that the key is absent.
type call struct {
	Client   int    `json:"client"`
	Key      uint64 `json:"key"`
	Kind     string `json:"kind"`
	Expected uint64 `json:"expected"`
	Value    uint64 `json:"value"`
	Outcome  string `json:"outcome"`
	Found    uint64 `json:"found"`
	CallNs   int64  `json:"call_ns"`
	ReturnNs int64  `json:"return_ns"`
}

// register is one key. Keys are independent, so each is checked alone.
var register = porcupine.Model{
	Init: func() any { return uint64(0) },
	Step: func(state, input, _ any) (bool, any) {
		held, c := state.(uint64), input.(call)
		switch {
		case c.Kind == "get":
			return c.Found == held, held
		case c.Kind == "put":
			return true, c.Value
		case held == c.Expected:
			return c.Outcome != "mismatch", c.Value
		default:
			return c.Outcome == "unknown" || c.Outcome == "mismatch" && c.Found == held, held
		}
	},
	DescribeOperation: func(input, _ any) string {
		c := input.(call)
		switch c.Kind {
		case "get":
			return fmt.Sprintf("get: %d", c.Found)
		case "put":
			return fmt.Sprintf("put %d: %s", c.Value, c.Outcome)
		default:
			return fmt.Sprintf("swap %d to %d: %s, found %d", c.Expected, c.Value, c.Outcome, c.Found)
		}
	},
}

// read sorts the calls that may have had an effect by key.
func read(input io.Reader) (map[uint64][]porcupine.Operation, error) {
	byKey := map[uint64][]porcupine.Operation{}
	decoder := json.NewDecoder(input)
	decoder.DisallowUnknownFields()
	for line := 1; ; line++ {
		var c call
		if err := decoder.Decode(&c); err == io.EOF {
			return byKey, nil
		} else if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		switch c.Kind + " " + c.Outcome {
		case "get failed", "put failed", "swap failed":
			continue
		case "put unknown", "swap unknown":
			// It never returns. Taking effect after all other calls is the same as never.
			c.ReturnNs = math.MaxInt64
		case "get done", "put done", "swap done", "swap mismatch":
		default:
			return nil, fmt.Errorf("line %d: no %q ends as %q", line, c.Kind, c.Outcome)
		}
		operation := porcupine.Operation{ClientId: c.Client, Input: c, Call: c.CallNs, Return: c.ReturnNs}
		byKey[c.Key] = append(byKey[c.Key], operation)
	}
}

func judge(path string) (linearizable bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	byKey, err := read(file)
	if err != nil {
		return false, err
	}
	began, count := time.Now(), 0
	for key, operations := range byKey {
		switch porcupine.CheckOperationsTimeout(register, operations, limitPerKey) {
		case porcupine.Unknown:
			return false, fmt.Errorf("key %d was not decided in %v", key, limitPerKey)
		case porcupine.Illegal:
			fmt.Printf("key %d is not linearizable; see %s.html\n", key, path)
			_, details := porcupine.CheckOperationsVerbose(register, operations, limitPerKey)
			return false, porcupine.VisualizePath(register, details, path+".html")
		}
		count += len(operations)
	}
	if count == 0 {
		return false, fmt.Errorf("no call in %s was answered", path)
	}
	took := time.Since(began).Round(time.Millisecond)
	fmt.Printf("%d operations on %d keys are linearizable (%v)\n", count, len(byKey), took)
	return true, nil
}

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: checker HISTORY.jsonl")
		os.Exit(2)
	}
	if linearizable, err := judge(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(2)
	} else if !linearizable {
		os.Exit(1)
	}
}
