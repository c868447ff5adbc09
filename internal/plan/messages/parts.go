package messages

import "github.com/quorate-io/quorate/internal/reason"

var parts = []map[reason.Code]string{
	commonMessages,
	bootstrapMessages,
	memberMessages,
	healthMessages,
	membershipMessages,
	maintenanceMessages,
	takeoverMessages,
	changeMessages,
	adoptionMessages,
	rolloutMessages,
}
