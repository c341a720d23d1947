package servers

import (
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// KafkaCluster is three Apache Kafka nodes, each a broker and a controller. It goes on
// while any one of them is down. A node's ID is its index.
type KafkaCluster struct {
	Nodes [3]*Process
	Addrs []string
}

// The timeouts are short, so that a node that was killed is replaced within seconds.
const kafkaNodeConfig = `process.roles=broker,controller
node.id=%d
log.dirs=data
controller.quorum.voters=0@%s,1@%s,2@%s
controller.listener.names=CONTROLLER
listeners=CONTROLLER://%s,PLAINTEXT://%s
auto.create.topics.enable=false
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=3000
group.initial.rebalance.delay.ms=0
min.insync.replicas=2
offsets.topic.num.partitions=1
log.cleaner.dedupe.buffer.size=8388608
log.index.size.max.bytes=1048576
num.network.threads=1
num.io.threads=2
`

// StartKafkaCluster formats new storage and starts the nodes.
func StartKafkaCluster() (*KafkaCluster, error) {
	c := &KafkaCluster{Addrs: []string{FreeAddr(), FreeAddr(), FreeAddr()}}
	id, controllers := newClusterID(), []string{FreeAddr(), FreeAddr(), FreeAddr()}
	var starting errgroup.Group // together, as none is ready without a quorum
	for i := range c.Nodes {
		config := fmt.Sprintf(kafkaNodeConfig, i, controllers[0], controllers[1], controllers[2], controllers[i], c.Addrs[i])
		starting.Go(func() (err error) {
			c.Nodes[i], err = launchKafka([]string{"-Xmx256m"}, c.Addrs[i], config, "--cluster-id", id)
			return err
		})
	}
	if err := starting.Wait(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Close ends the nodes and removes their data.
func (c *KafkaCluster) Close() (err error) {
	for _, node := range c.Nodes {
		if node != nil {
			err = errors.Join(err, node.Close())
		}
	}
	return err
}
