#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.hpp"
#include "base/terminal.hpp"
#include "base/text.hpp"
#include "data/convert/archive.hpp"

namespace learner::data {
namespace {

namespace fs = std::filesystem;

struct Member {
  std::string name;  // A folder's name ends in a slash.
  int file;          // An index into PackedTree::files_, or kSpool.
  Extent extent;
};
using Members = std::vector<Member>;
constexpr int kSpool = -1;

bool is_nested(const Member& member) { return member.name.find('/') != std::string::npos; }
bool is_archive(const Member& member) { return !archive_stem(member.name).empty(); }
bool is_image(const Member& member) { return has_image_extension(member.name); }

bool has_archives_for_folders(const Members& members) {
  return std::ranges::none_of(members,
                              [](const Member& m) { return is_nested(m) && is_image(m); }) &&
         std::ranges::count_if(members, is_archive) > std::ranges::count_if(members, is_image);
}

void keep_inside(const std::string& folder, Members& members) {
  std::erase_if(members,
                [&](const Member& m) { return !m.name.starts_with(folder) || m.name == folder; });
  for (Member& member : members) member.name.erase(0, folder.size());
}

// `tar cf train.tar data/train` puts folders around the classes. Returns them.
std::string strip_wrappers(Members& members) {
  std::string wrappers;
  const auto matters = [](const Member& member) { return is_image(member) || is_archive(member); };
  for (auto nested = std::ranges::find_if(members, matters);
       nested != members.end() && is_nested(*nested);
       nested = std::ranges::find_if(members, matters)) {
    const std::string wrapper = nested->name.substr(0, nested->name.find('/') + 1);
    const auto is_outside = [&](const Member& member) { return !member.name.starts_with(wrapper); };
    if (std::ranges::any_of(members, [&](const Member& m) { return is_outside(m) && matters(m); }))
      break;
    keep_inside(wrapper, members);
    wrappers += wrapper;
  }
  return wrappers;
}

// If several members have the same name, the last one wins, as it does when they are unpacked.
void sort_by_name(Members& members) {
  std::ranges::reverse(members);
  std::ranges::stable_sort(members, {}, &Member::name);
  const auto are_namesakes = [](const Member& a, const Member& b) { return a.name == b.name; };
  members.erase(std::unique(members.begin(), members.end(), are_namesakes), members.end());
}

const Member* find_member(const Members& sorted, const std::string& name) {
  const auto found = std::ranges::lower_bound(sorted, name, {}, &Member::name);
  return found != sorted.end() && found->name == name ? &*found : nullptr;
}

// A link that leads out of the archive becomes an empty file, and so is reported.
void follow(const ArchiveEntry& link, const Members& sorted, Members& linked) {
  if (const Member* file = find_member(sorted, link.target)) {
    return linked.push_back({link.name, file->file, file->extent});
  }
  const std::string folder = link.target + (link.target.empty() ? "" : "/");
  if (link.name.starts_with(folder)) return;  // Following it would loop.
  const std::size_t before = linked.size();
  for (auto inner = std::ranges::lower_bound(sorted, folder, {}, &Member::name);
       inner != sorted.end() && inner->name.starts_with(folder); ++inner) {
    linked.push_back(
        {link.name + "/" + inner->name.substr(folder.size()), inner->file, inner->extent});
  }
  if (linked.size() == before) linked.push_back({link.name, 0, {}});
}

void add_links(std::span<const ArchiveEntry> links, Members& sorted) {
  Members linked;
  for (const ArchiveEntry& link : links) follow(link, sorted, linked);
  sorted.insert(sorted.end(), linked.begin(), linked.end());
  if (!linked.empty()) sort_by_name(sorted);
}

class PackedTree : public FileTree {
 public:
  PackedTree(Path root, Path scratch) : root_(std::move(root)), scratch_(std::move(scratch)) {}

  Member add_file(const Path& path) {
    files_.push_back(path);
    return {path.filename(), static_cast<int>(files_.size()) - 1, {0, Descriptor(path).size()}};
  }

  // `inner` is a folder in it, or empty.
  void open_archive(const Member& archive, const std::string& inner) {
    constexpr int kMegabyteBits = 20;
    ProgressMeter meter("Indexed", static_cast<Index>(archive.extent.bytes >> kMegabyteBits),
                        "MiB");
    members_ = with_context(root_.string(), [&] {
      return members_of(archive, [&](std::size_t done) {
        meter.reach(static_cast<Index>(done >> kMegabyteBits));
      });
    });
    wrappers_ = strip_wrappers(members_);
    if (!inner.empty()) enter(inner);
    if (has_archives_for_folders(members_)) open_class_archives(std::exchange(members_, {}));
  }

  void open_class_archives(const Members& archives) {
    ProgressMeter meter("Indexed", std::ssize(archives), "archives");
    for (Index i = 0; i < std::ssize(archives); ++i) {
      meter.reach(i);
      const Member& archive = archives[i];
      members_.push_back(archive);
      if (!is_archive(archive) || is_nested(archive)) continue;
      const std::string folder = std::string(archive_stem(archive.name)) + "/";
      members_.back().name = folder;
      for (Member& member : with_context(describe(archive.name),
                                         [&] { return members_of(archive, [](std::size_t) {}); })) {
        if (!member.name.starts_with(folder)) member.name.insert(0, folder);
        members_.push_back(std::move(member));
      }
    }
    sort_by_name(members_);
  }

  std::vector<std::string> names() const override {
    std::vector<std::string> names(members_.size());
    std::ranges::transform(members_, names.begin(), &Member::name);
    return names;
  }

  // A list may start its paths at any of the wrapping folders.
  std::optional<std::string> locate(const std::string& name) const override {
    const std::string normal = Path(name).lexically_normal();
    for (std::size_t start = 0;; start = wrappers_.find('/', start) + 1) {
      const std::string_view wrappers = std::string_view(wrappers_).substr(start);
      const Member* member = normal.starts_with(wrappers)
                                 ? find_member(members_, normal.substr(wrappers.size()))
                                 : nullptr;
      if (member != nullptr) return member->name;
      if (wrappers.empty()) return std::nullopt;
    }
  }

  std::string read_start(const std::string& name, std::size_t bytes) const override {
    const Member* member = find_member(members_, name);
    if (member == nullptr) fail("it is not in the archive");
    bytes = checked_size(std::min(bytes, member->extent.bytes));
    return opened(*member)->read(member->extent.offset, bytes);
  }

  void prefetch(const std::string& name) const override {
    const Member* member = find_member(members_, name);
    if (member == nullptr || member->file == kSpool || member->extent.bytes > kMaxFileBytes) return;
    Descriptor(files_[member->file], O_RDONLY)
        .prefetch(member->extent.offset, member->extent.bytes);
  }

  std::string describe(const std::string& name) const override {
    return fmt::format("{} in {}", name, root_.string());
  }

 private:
  void enter(const std::string& inner) {
    if (wrappers_.starts_with(inner)) return;
    const std::string folder = inner.substr(inner.starts_with(wrappers_) ? wrappers_.size() : 0);
    keep_inside(folder, members_);
    if (members_.empty()) fail("the folder {} does not exist", root_.string());
    wrappers_ += folder;
  }

  // There may be more archives than a process can keep open.
  std::shared_ptr<const Descriptor> opened(const Member& member) const {
    return member.file == kSpool ? spool_ : std::make_shared<Descriptor>(files_[member.file]);
  }

  std::size_t append_to_spool(std::string_view bytes) {
    if (!spool_) {
      const Path path = scratch_ / "unpacked";
      spool_ = std::make_shared<Descriptor>(path, O_RDWR | O_CREAT | O_TRUNC);
      if (spool_->is_open()) unlink(path.c_str());
    }
    if (!spool_->is_open() || !spool_->write(bytes)) {
      fail("cannot unpack it beside the database: {}. A plain tar does not need to be unpacked",
           system_error_text());
    }
    return std::exchange(spooled_bytes_, spooled_bytes_ + bytes.size());
  }

  // Sorted, and without those that are hidden.
  Members members_of(const Member& archive, const std::function<void(std::size_t)>& walked) {
    Members members;
    std::vector<ArchiveEntry> links;
    const auto spool = [&](std::string_view bytes) { return append_to_spool(bytes); };
    walk_archive(
        *opened(archive), archive.extent, spool, [&](ArchiveEntry entry, std::size_t done) {
          walked(done);
          if (entry.kind == ArchiveEntry::Kind::link) return links.push_back(std::move(entry));
          if (entry.kind == ArchiveEntry::Kind::folder) entry.name += '/';
          members.push_back(
              {std::move(entry.name), entry.is_spooled ? kSpool : archive.file, entry.extent});
        });
    sort_by_name(members);
    // Links to files come first, because a linked folder may hold some.
    const auto others = std::stable_partition(
        links.begin(), links.end(),
        [&](const ArchiveEntry& link) { return find_member(members, link.target) != nullptr; });
    add_links({links.begin(), others}, members);
    add_links({others, links.end()}, members);
    std::erase_if(members, [](const Member& member) { return is_hidden(member.name); });
    return members;
  }

  Path root_, scratch_;
  std::vector<Path> files_;
  std::shared_ptr<const Descriptor> spool_;
  std::size_t spooled_bytes_ = 0;
  Members members_;
  std::string wrappers_;
};

bool holds_images(const Path& folder) {
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error); entry != end(entry);
       entry.increment(error)) {
    if (has_image_extension(entry->path().string())) return true;
  }
  return false;
}

// The files at the top of a folder; none if a subfolder holds images.
Members top_of(const Path& folder) {
  Members members;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (is_hidden(name)) continue;
    if (entry.is_directory(error) && holds_images(entry.path())) return {};
    if (entry.is_regular_file(error)) members.push_back({name, 0, {}});
  }
  return members;
}

}  // namespace

std::unique_ptr<FileTree> open_tree(const std::string& root, const Path& scratch) {
  auto tree = std::make_unique<PackedTree>(root, scratch);
  std::error_code error;
  Path file = root;
  while (file.has_relative_path() && !fs::exists(file, error)) file = file.parent_path();
  if (fs::is_regular_file(file, error)) {
    const Path inner = (Path(root).lexically_relative(file) / "").lexically_normal();
    tree->open_archive(tree->add_file(file), inner == "." || inner == "./" ? "" : inner.string());
    return tree;
  }
  Members members = top_of(root);
  if (!has_archives_for_folders(members)) return std::make_unique<Folder>(root);
  for (Member& member : members) member = tree->add_file(Path(root) / member.name);
  tree->open_class_archives(members);
  return tree;
}

std::string_view archive_stem(std::string_view name) {
  const std::string lower = to_lower(name);
  for (const std::string_view ending :
       {".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".zip"}) {
    if (lower.ends_with(ending)) return name.substr(0, name.size() - ending.size());
  }
  return {};
}

}  // namespace learner::data
