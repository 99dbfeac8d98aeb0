// Teaches a net to compute 2 * pixel + 1, and then runs it on an image of another size.
//
//   brighten solver.prototxt

#include <iostream>
#include <learner/learner.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw learner::Error("give the path of solver.prototxt");
  const learner::Context context;
  learner::Solver solver(context, argv[1]);
  learner::Net net = solver.net();

  learner::Array image{net.shape("image"), {}};
  learner::Array target = image;
  for (int i = 0; i < 64; ++i) {
    image.values.push_back(static_cast<float>(i) / 64);
    target.values.push_back(2 * image.values.back() + 1);
  }
  net.set_input("image", image);
  net.set_input("target", target);
  std::cout << "first loss: " << solver.step() << '\n';
  std::cout << "last loss: " << solver.step(199) << '\n';

  // The net follows the shapes of its inputs, and keeps its weights.
  net.set_input("image", {{1, 1, 1, 3}, {0, 1, 2}});
  net.reshape("target", {1, 1, 1, 3});
  net.forward();
  std::cout << "result:";
  for (const float value : net.blob("result").values) std::cout << ' ' << value;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
