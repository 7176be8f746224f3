package router

import (
	"maps"
	"net/http"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/gateway/admin"
)

func (r *Router) addTraining(options *Options, routes map[string]http.Handler) {
	trainer := fleet.NewTrainer(r.fleet, options.TrainingTimeout)
	if r.replicas != nil {
		trainer.Share(r.replicas)
	}
	maps.Copy(routes, admin.TrainingRoutes(trainer))
	r.tasks = append(r.tasks, trainer.Run)
}
