package zmq

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	greetingBytes = 64
	// signatureBytes includes the major version. An older peer sends no more.
	signatureBytes    = 11
	greeting          = "\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x00NULL"
	socketTypeName    = "Socket-Type"
	maxHandshakeBytes = 64 << 10
)

// role is a socket type, and the types that it can talk to.
type role struct {
	name  string
	peers []string
}

var (
	subRole    = role{"SUB", []string{"PUB", "XPUB"}}
	pubRole    = role{"PUB", []string{"SUB", "XSUB"}}
	dealerRole = role{"DEALER", []string{"ROUTER", "DEALER", "REP"}}
	routerRole = role{"ROUTER", []string{"DEALER", "REQ", "ROUTER"}}
)

func (c *Conn) handshake(ours role) error {
	if err := c.greet(); err != nil {
		return err
	}
	property := append([]byte{byte(len(socketTypeName))}, socketTypeName...)
	property = append(binary.BigEndian.AppendUint32(property, uint32(len(ours.name))), ours.name...)
	if err := c.write(appendCommand(nil, "READY", property)); err != nil {
		return err
	}
	flags, body, err := readFrame(c.in, maxHandshakeBytes)
	if err != nil {
		return err
	}
	command, properties, _ := cutSizedString(body)
	if flags&commandFlag == 0 || command != "READY" {
		return fmt.Errorf("%w: the peer refused the handshake with %.80q", ErrProtocol, body)
	}
	if theirs := socketType(properties); !slices.Contains(ours.peers, theirs) {
		return fmt.Errorf("%w: the peer is a %.20q socket, not a %s; check the port", ErrProtocol, theirs, ours.peers[0])
	}
	return nil
}

func (c *Conn) greet() error {
	buffer := make([]byte, greetingBytes)
	copy(buffer, greeting)
	if err := c.write(buffer); err != nil {
		return err
	}
	if _, err := io.ReadFull(c.in, buffer[:signatureBytes]); err != nil {
		return err
	}
	if buffer[0] != 0xff || buffer[9]&1 == 0 || buffer[10] < 3 {
		return fmt.Errorf("%w: the peer does not speak ZMTP 3; check the port", ErrProtocol)
	}
	if _, err := io.ReadFull(c.in, buffer[signatureBytes:]); err != nil {
		return err
	}
	if mechanism := bytes.TrimRight(buffer[12:32], "\x00"); string(mechanism) != "NULL" {
		return fmt.Errorf("%w: the peer wants %q security, and only NULL is spoken here", ErrProtocol, mechanism)
	}
	return nil
}

// socketType is empty if the properties of a READY command name none.
func socketType(properties []byte) string {
	for {
		name, rest, ok := cutSizedString(properties)
		if !ok || len(rest) < 4 {
			return ""
		}
		size, rest := binary.BigEndian.Uint32(rest), rest[4:]
		if uint64(size) > uint64(len(rest)) {
			return ""
		}
		if strings.EqualFold(name, socketTypeName) {
			return string(rest[:size])
		}
		properties = rest[size:]
	}
}
