package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/gdsembed/gdsembed/server"
)

// reloadTokens reads the token files again at each signal. A file that has been emptied revokes its tokens.
func (s *settings) reloadTokens(service *server.Server, signals <-chan os.Signal) {
	for range signals {
		readers, writers, err := s.readTokens(true)
		if err == nil {
			err = service.SetTokens(readers, writers)
		}
		if err != nil {
			s.Engine.Logger.Error("the tokens stay as they were", "cause", err)
		} else {
			s.Engine.Logger.Info("read the tokens again", "readers", len(readers), "writers", len(writers))
		}
	}
}

func (s *settings) readTokens(filesMayBeEmpty bool) (readers, writers []string, _ error) {
	readers, readersErr := tokens(s.readTokenFile, "GDSEMBED_READ_TOKENS", filesMayBeEmpty)
	writers, writersErr := tokens(s.writeTokenFile, "GDSEMBED_WRITE_TOKENS", filesMayBeEmpty)
	return readers, writers, errors.Join(readersErr, writersErr)
}

// tokens reads the tokens in a file and in an environment variable. It fails if either is given but
// holds no token, since a server that started so would be open to everyone.
func tokens(file, variable string, fileMayBeEmpty bool) (found []string, _ error) {
	value, set := os.LookupEnv(variable)
	found = append(found, strings.Fields(strings.ReplaceAll(value, ",", " "))...)
	if set && len(found) == 0 {
		return nil, fmt.Errorf("%s is set, and has no token", variable)
	}
	if strings.Contains(value, server.ScopePrefix) { // splitting it would leave the token without its limit
		return nil, fmt.Errorf("%s cannot limit a token to collections; use a token file", variable)
	}
	if file == "" {
		return found, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	before := len(found)
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		if token := strings.TrimSpace(line); token != "" && token[0] != '#' {
			found = append(found, token)
		}
	}
	if len(found) == before && !fileMayBeEmpty {
		return nil, fmt.Errorf("%s has no token", file)
	}
	return found, nil
}
