#include "runs/events.hpp"

#include <fmt/format.h>

#include <array>

#include "events.pb.h"

namespace learner::runs {
namespace {

constexpr std::array<std::uint32_t, 256> kCrc32cTable = [] {
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; ++bit)
      table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0x82f63b78;
  }
  return table;
}();

std::string little_endian(std::uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> 8 * i);
  return text;
}

// The format follows each piece with its CRC-32C, rotated and offset.
std::string with_checksum(const std::string& bytes) {
  std::uint32_t crc = UINT32_MAX;
  for (const unsigned char byte : bytes) crc = kCrc32cTable[(crc ^ byte) & 0xff] ^ crc >> 8;
  crc = ~crc;
  return bytes + little_endian((crc >> 15 | crc << 17) + 0xa282ead8, 4);
}

std::string framed(const wire::BoardEvent& event) {
  const std::string bytes = event.SerializeAsString();
  return with_checksum(little_endian(bytes.size(), 8)) + with_checksum(bytes);
}

}  // namespace

std::string events_file_name(double time) {
  return fmt::format("{}{:.6f}.learner", kEventsPrefix, time);
}

std::string events_head(double time) {
  wire::BoardEvent version;
  version.set_wall_time(time);
  wire::BoardEvent start = version;
  version.set_file_version("brain.Event:2");
  start.mutable_session_log()->set_status(wire::BoardEvent::SessionLog::START);
  return framed(version) + framed(start);
}

std::string to_event(const Metrics& metrics) {
  wire::BoardEvent event;
  event.set_wall_time(metrics.time);
  event.set_step(metrics.step);
  for (const auto& [tag, value] : scalars(metrics)) {
    wire::BoardEvent::Summary::Value& entry = *event.mutable_summary()->add_value();
    entry.set_tag(tag);
    entry.set_simple_value(static_cast<float>(value));
  }
  return framed(event);
}

}  // namespace learner::runs
