package servers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const kafkaVersion = "4.4.0"

// The SASL listener knows this account under PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
const (
	KafkaUser     = "semel"
	KafkaPassword = "semel-secret"
)

// Kafka is a single Apache Kafka node in KRaft mode. It creates no topic by itself.
type Kafka struct {
	*Process
	Addrs []string
	// SASLAddrs is the listener that asks for KafkaUser and KafkaPassword.
	SASLAddrs []string

	behindProxy, proxyAddr string
}

const kafkaConfig = `process.roles=broker,controller
node.id=1
log.dirs=data
controller.quorum.voters=1@%[1]s
controller.listener.names=CONTROLLER
inter.broker.listener.name=OPEN
listeners=CONTROLLER://%[1]s,OPEN://%[2]s,SASL://%[3]s,PROXIED://%[4]s
advertised.listeners=CONTROLLER://%[1]s,OPEN://%[2]s,SASL://%[3]s,PROXIED://%[5]s
listener.security.protocol.map=CONTROLLER:PLAINTEXT,OPEN:PLAINTEXT,SASL:SASL_PLAINTEXT,PROXIED:PLAINTEXT
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_%[6]s="%[7]s";
listener.name.sasl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=100
offsets.topic.num.partitions=2
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=2
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=8388608
log.index.size.max.bytes=1048576
num.network.threads=2
num.io.threads=4
`

// StartKafka formats new storage and starts the broker, with any settings given as "name=value".
func StartKafka(settings ...string) (*Kafka, error) {
	k := &Kafka{nil, []string{FreeAddr()}, []string{FreeAddr()}, FreeAddr(), FreeAddr()}
	config := fmt.Sprintf(kafkaConfig, FreeAddr(), k.Addrs[0], k.SASLAddrs[0], k.behindProxy, k.proxyAddr, KafkaUser, KafkaPassword)
	account := fmt.Sprintf("=[name=%s,password=%s]", KafkaUser, KafkaPassword)
	var err error
	// A large young generation keeps the collector's pauses out of a benchmark's p99.
	k.Process, err = launchKafka([]string{"-Xmx1g", "-Xmn512m"}, k.Addrs[0], config+strings.Join(settings, "\n"),
		"--cluster-id", newClusterID(), "--add-scram", "SCRAM-SHA-256"+account, "--add-scram", "SCRAM-SHA-512"+account)
	return k, err
}

func newClusterID() string { return rand.Text()[:22] }

// launchKafka formats a node's storage with the given arguments, and starts it.
func launchKafka(heap []string, addr, config string, format ...string) (*Process, error) {
	java, err := find("java")
	if err != nil {
		return nil, err
	}
	jars, err := cached("kafka-"+kafkaVersion, fetchKafka)
	if err != nil {
		return nil, err
	}
	// The optimising compiler costs more processor time than it wins back in a short life.
	jvm := slices.Concat(heap, []string{"-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dlog4j2.level=WARN", "-cp", filepath.Join(jars, "*")})
	p, err := NewProcess(java, slices.Concat(jvm, []string{"kafka.Kafka", "server.properties"})...)
	if err != nil {
		return nil, err
	}
	p.ready = func(ctx context.Context) error { return pingKafka(ctx, addr) }
	return p, p.launch(map[string]string{"server.properties": config},
		slices.Concat([]string{java}, jvm, []string{"kafka.tools.StorageTool", "format", "--config", "server.properties"}, format)...)
}

// StartProxy starts a fault proxy that clients stay behind: the broker advertises its address.
func (k *Kafka) StartProxy() (*Proxy, error) { return startProxy(k.proxyAddr, k.behindProxy) }

func pingKafka(ctx context.Context, addr string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	metadata, err := kadm.NewClient(client).BrokerMetadata(ctx)
	if err == nil && len(metadata.Brokers) == 0 {
		return errors.New("the broker has not registered")
	}
	return err
}

const kafkaPOM = `<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>semel</groupId><artifactId>kafka</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>` + kafkaVersion + `</version></dependency>
    <dependency><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId><version>2.25.5</version></dependency>
  </dependencies>
</project>
`

// fetchKafka has Maven copy Apache's jars, and those they depend on, into dir.
func fetchKafka(dir string) error {
	mvn, err := find("mvn")
	if err != nil {
		return err
	}
	pom := filepath.Join(dir, "pom.xml")
	if err := os.WriteFile(pom, []byte(kafkaPOM), 0o600); err != nil {
		return err
	}
	return run(exec.Command(mvn, "--batch-mode", "--quiet", "--file", pom, "-DoutputDirectory="+dir,
		"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"))
}
