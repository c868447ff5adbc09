package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/quorate-io/quorate/internal/plan/messages"
	"github.com/quorate-io/quorate/internal/reason"
)

// reasonHeader has a rejection as a JSON reason.Reason, with URL escapes. The body has the same as text.
const reasonHeader = "Quorate-Reason"

// WriteRejection answers a request that failed with err.
func WriteRejection(w http.ResponseWriter, err error) {
	if typed, isTyped := errors.AsType[messages.Error](err); isTyped {
		encoded, _ := json.Marshal(typed.Reason) // plain data always encodes
		w.Header().Set(reasonHeader, url.QueryEscape(string(encoded)))
	}
	http.Error(w, err.Error(), http.StatusConflict)
}

// parseRejection returns the reason in the header of a reply, else the text of its body.
func parseRejection(header http.Header, body []byte) error {
	var rejection reason.Reason
	encoded, err := url.QueryUnescape(header.Get(reasonHeader))
	if err != nil || json.Unmarshal([]byte(encoded), &rejection) != nil || !rejection.IsSet() {
		rejection = reason.ExternalError.With(reason.Args{Detail: fmt.Sprintf("%.500s", bytes.TrimSpace(body))})
	}
	return messages.AsError(rejection)
}

// FailureReason returns the agent's rejection in err, reason.AgentUnreachable for any other error, and the zero
// Reason for nil.
func FailureReason(err error) reason.Reason {
	if err == nil {
		return reason.None
	}
	if typed, isTyped := errors.AsType[messages.Error](err); isTyped {
		return typed.Reason
	}
	return reason.AgentUnreachable.With(reason.Args{Detail: err.Error()})
}
