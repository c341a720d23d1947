package redis_test

import (
	"context"
	"log"

	goredis "github.com/redis/go-redis/v9"

	"github.com/semel-go/semel/store/redis"
)

func ExampleNew() {
	ctx := context.Background()
	client := goredis.NewClient(&goredis.Options{Addr: "127.0.0.1:6379"})
	defer client.Close()

	keys, err := redis.New(ctx, client)
	if err != nil {
		log.Print(err)
		return
	}
	defer keys.Close()
}
